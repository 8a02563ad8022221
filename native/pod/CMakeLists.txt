# What an injected pod runs in the job's own image, of which nothing may be assumed.
add_library(ranktape-loader SHARED loader.c)
target_compile_options(ranktape-loader PRIVATE -fvisibility=hidden)

add_executable(ranktape-trial trial.c)
target_link_options(ranktape-trial PRIVATE -nostartfiles)

add_executable(ranktape-nvml-relay nvml_relay.c)
target_link_options(ranktape-nvml-relay PRIVATE -nostartfiles)
target_link_libraries(ranktape-nvml-relay PRIVATE ${system_libraries})
set_target_properties(ranktape-nvml-relay PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

add_executable(ranktape-probe probe.c)
target_compile_options(ranktape-probe PRIVATE -ffreestanding -fno-pie)
target_link_options(ranktape-probe PRIVATE -static -nostdlib -no-pie)

foreach(target ranktape-loader ranktape-trial ranktape-nvml-relay ranktape-probe)
  target_compile_options(${target} PRIVATE
    -std=gnu11 -O2 -Wall -Wextra -Wconversion -Wshadow ${RANKTAPE_WERROR} -fno-stack-protector)
  install(TARGETS ${target} DESTINATION ranktape/lib)
endforeach()
