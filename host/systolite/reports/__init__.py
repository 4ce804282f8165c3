"""What a run is shown as: tables, pages and animations."""
