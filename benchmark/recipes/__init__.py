"""Other methods, each as a patch to one of the scripts."""
