"""The training configuration: schema, presets and resolution of defaults."""
