"""Reading tables from each kind of database, behind one interface."""
