// silx's host drops every #include line as it reads a file. An empty header has the same effect.
