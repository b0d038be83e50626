"""From a folder, list, table, array or data set to a listing of images and their labels."""
