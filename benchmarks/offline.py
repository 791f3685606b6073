"""For the peers that report their usage, or open sockets outwards."""

# A command that begins with this runs in a network namespace that has only loopback.
ONLY_LOOPBACK = (
    *("unshare", "--net", "--map-root-user"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)
