"""AgentDojo, played against the tool gate."""
