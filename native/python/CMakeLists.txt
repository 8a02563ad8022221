# LD_PRELOAD names path.c's library as libranktape-path-$PLATFORM.so. glibc's loader puts the
# processor's name there, so a 32-bit program finds a library of its own kind, and prints no
# error. musl's loader leaves the name as it is, finds no file, and says nothing.
set(freestanding -std=gnu11 -O2 -ffreestanding -fno-builtin -fno-stack-protector -fvisibility=hidden
    -Wall -Wextra -Wconversion -Wshadow ${RANKTAPE_WERROR})

function(add_path_library platform)
  add_library(ranktape-path-${platform} SHARED path.c)
  target_compile_options(ranktape-path-${platform} PRIVATE ${freestanding} ${ARGN})
  target_link_options(ranktape-path-${platform} PRIVATE -nostdlib ${ARGN})
  if(RANKTAPE_CAN_UNPACK)
    target_link_options(ranktape-path-${platform} PRIVATE LINKER:-z,nopack-relative-relocs)
  endif()
  install(TARGETS ranktape-path-${platform} LIBRARY DESTINATION ranktape/lib)
endfunction()

add_path_library(${CMAKE_SYSTEM_PROCESSOR})
# For a launcher that passes the variable through a shell unquoted.
add_path_library("")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # What glibc from 2.26 calls some of Intel's processors.
  add_path_library(haswell)
  add_path_library(xeon_phi)
  add_path_library(i686 -m32)
endif()
