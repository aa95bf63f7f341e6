"""The only code that imports TVM. It schedules and lowers in processes of its own: see `bridge`."""
