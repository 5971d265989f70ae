"""The maze of the dual-agent paper's Figure 3(b). Run folders name its module, so it stays at this path."""
