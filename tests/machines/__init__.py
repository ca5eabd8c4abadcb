"""Debian guests under QEMU's software emulation. `scripts/machines` runs this."""
