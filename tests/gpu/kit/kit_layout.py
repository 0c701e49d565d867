"""What scripts/pack_gpu_kit and the kit agree on."""

ARCHIVE = "tree.tar.gz"  # It is laid out as the repository is, with a build in build/.
PROGRAMS = ["troupe", "client_test"]
LOADER = "ld-linux-x86-64.so.2"
# The programs name this as their loader. It leaves room for whichever path the node turns out to need.
LOADER_SLOT = "/" + "loader-slot." * 80

# The libraries that a process shares with the node's plug-in and driver. They are packed in spare/NAME.
# Since glibc 2.34 the last five of its own are nearly empty, but an older node's would not work with it.
GLIBC_PARTS = ["libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1", "libresolv.so.2"]
RUNTIMES = {
    "glibc": [LOADER, "libc.so.6", "libm.so.6", *GLIBC_PARTS],
    "libstdc++": ["libstdc++.so.6", "libgcc_s.so.1"],
}
