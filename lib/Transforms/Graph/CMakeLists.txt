pkb_add_subdirectories()
