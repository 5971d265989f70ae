"""The maze of the dual-agent paper's Figure 3(b). Run folders name this package, and studies/maze has its study."""
