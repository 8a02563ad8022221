add_executable(ranktape-launcher launcher.c)
set_target_properties(ranktape-launcher PROPERTIES OUTPUT_NAME ranktape BUILD_WITH_INSTALL_RPATH ON)
target_compile_options(ranktape-launcher PRIVATE
  -std=gnu11 -Wall -Wextra -Wconversion -Wshadow ${RANKTAPE_WERROR})

if(TARGET old_glibc)
  set(first_glibc GLIBC_2.2.5)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    set(first_glibc GLIBC_2.17)
  endif()
  target_compile_definitions(ranktape-launcher PRIVATE RANKTAPE_FIRST_GLIBC="${first_glibc}")
  target_link_options(ranktape-launcher PRIVATE LINKER:--wrap=__libc_start_main)
  target_link_libraries(ranktape-launcher PRIVATE old_glibc)
endif()

if(SKBUILD_SCRIPTS_DIR)
  install(TARGETS ranktape-launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
