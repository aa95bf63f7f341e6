"""What the templates' generators share: statements, index arithmetic, copies, and each language's spellings."""
