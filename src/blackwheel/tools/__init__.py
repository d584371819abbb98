"""Files, processes, downloads and toolchains."""
