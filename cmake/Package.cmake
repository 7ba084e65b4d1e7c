# Installs what find_package(pkb) reads.

include(CMakePackageConfigHelpers)

set(destination lib/cmake/pkb)
install(EXPORT pkb NAMESPACE pkb:: FILE pkbConfig.cmake DESTINATION ${destination})

# What is public stays, so a later release serves whoever asks for an earlier one.
write_basic_package_version_file(pkbConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/pkbConfigVersion.cmake DESTINATION ${destination})
