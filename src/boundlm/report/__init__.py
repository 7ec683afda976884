"""Results for people: terminal text and pages."""
