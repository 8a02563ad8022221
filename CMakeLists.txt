cmake_minimum_required(VERSION 3.21)
project(ranktape LANGUAGES NONE)

# Elsewhere the package installs without the recorder, and only reads runs.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  enable_language(C CXX)
  add_subdirectory(native)
endif()
