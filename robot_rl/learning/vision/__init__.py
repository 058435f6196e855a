"""Image storage, augmentation and encoder training."""
