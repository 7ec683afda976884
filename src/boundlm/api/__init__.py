"""One file for each public function, composed from the layers under it."""
