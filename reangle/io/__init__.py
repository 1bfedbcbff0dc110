"""Reading and writing generic files: images, video, pickles and OBJ."""
