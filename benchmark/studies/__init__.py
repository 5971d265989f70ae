"""The side studies, a folder for each, and the toy envs of the WPO and SPO studies. See docs/sweeps.md."""
