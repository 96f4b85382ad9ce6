"""The route that a host's name stands for. Only the kind that is used gets imported."""

from clwatch.hosts.route import Route


def route(host: str) -> Route:
    if host == "local":
        from clwatch.hosts.local import Local

        return Local()
    if host.startswith("ssh://"):
        from clwatch.hosts.ssh import Ssh

        return Ssh(host)
    from clwatch.hosts.joined import Joined

    return Joined(host)
