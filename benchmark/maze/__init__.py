"""The maze of the dual-agent paper's Figure 3(b), and the study on it. See docs/results.md."""
