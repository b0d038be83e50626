"""Find images, decode them, cache them, augment them, and pair the domains."""
