"""Running kernels on live devices and measuring them."""
