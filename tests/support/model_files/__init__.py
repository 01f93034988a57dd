"""Model files of each format version, and the script that generates them."""
