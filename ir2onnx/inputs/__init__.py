"""Where the inputs of a run come from: files, pictures, sounds, or a seed."""
