"""Other ways of using a GPU, none of which has run on one. `make gpu-candidates` times them beside the scripts' own."""
