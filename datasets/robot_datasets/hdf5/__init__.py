"""The HDF5 file format: schema, readers, writer and crash-safe edits."""
