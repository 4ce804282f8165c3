"""What a run is shown as: tables, pages, animations and waveforms."""
