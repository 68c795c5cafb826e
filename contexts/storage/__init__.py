"""Pages in Postgres. Reading and writing are hand-written SQL because every run pays for them."""
