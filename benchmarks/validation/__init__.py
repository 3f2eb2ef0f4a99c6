"""How often the decisions are right: by seeded simulation, and on recorded judgments."""
