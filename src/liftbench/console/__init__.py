"""What commands share: flags, finding files, printing, and showing a run as it goes."""
