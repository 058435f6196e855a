"""Import and export of other tools' formats. Modules that need more than h5py are imported on demand."""
