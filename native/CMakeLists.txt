set(RANKTAPE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

#The NVTX headers come from NVIDIA's wheel, a build requirement.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import nvidia; print(*(p + '/cu13/include' for p in nvidia.__path__), sep=';', end='')"
  OUTPUT_VARIABLE wheel_includes COMMAND_ERROR_IS_FATAL ANY)
find_path(NVTX_INCLUDE nvtx3/nvToolsExtPayload.h PATHS ${wheel_includes} NO_DEFAULT_PATH NO_CACHE
          REQUIRED)

add_library(ranktape SHARED
  base/json.cpp
  base/memory.cpp
  base/text.cpp
  control/job_calls.cpp
  control/page.cpp
  control/triggers.cpp
  control/window.cpp
  cuda/activities.cpp
  cuda/buffers.cpp
  cuda/calls.cpp
  cuda/cupti.cpp
  cuda/devices.cpp
  cuda/flusher.cpp
  cuda/gpu_clock.cpp
  cuda/locate.cpp
  cuda/session.cpp
  cuda/work.cpp
  monitor/history.cpp
  monitor/sampled.cpp
  nvtx/event.cpp
  nvtx/injection.cpp
  nvtx/payload_json.cpp
  nvtx/registry.cpp
  nvtx/schema.cpp
  preload/mpi_calls.cpp
  preload/os_calls.cpp
  process/core_time.cpp
  process/describe.cpp
  process/destination.cpp
  process/memory_use.cpp
  process/secrets.cpp
  process/settings.cpp
  process/words.cpp
  python/api.cpp
  python/builtins.cpp
  python/framework_calls.cpp
  python/sampler.cpp
  python/sampler_module.cpp
  tape/chunk.cpp
  tape/clock.cpp
  tape/lock.cpp
  tape/recording.cpp
  tape/ring.cpp
  tape/tape.cpp
  tape/tape_file.cpp
  tape/thread_log.cpp
  tensorflow/data_wait.cpp
  tensors/call_sites.cpp
  tensors/cpu_allocator.cpp
  tensors/cuda_allocator.cpp
  tensors/tracker.cpp
  torch/agent_calls.cpp
  torch/inputs.cpp
  torch/operators.cpp)

target_include_directories(ranktape SYSTEM PRIVATE ${NVTX_INCLUDE})
target_compile_definitions(ranktape PRIVATE NVTX_NO_IMPL)
target_link_options(ranktape PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

#These two are preloaded, and so are apart : each exports the names of another library.
add_library(ranktape-osrt SHARED preload/osrt.cpp)
add_library(ranktape-mpi SHARED preload/mpi.cpp preload/mpi_library.cpp)
foreach(preloaded ranktape-osrt ranktape-mpi)
  target_link_libraries(${preloaded} PRIVATE ranktape)
  set_target_properties(${preloaded} PROPERTIES INSTALL_RPATH "$ORIGIN")
endforeach()

#A CUPTI client that does nothing, which `ranktape gpu - check` measures the recorder against.
add_library(ranktape-idle SHARED
  base/memory.cpp base/text.cpp cuda/idle_client.cpp cuda/locate.cpp process/settings.cpp)

#Before 2.32, glibc has every function that is used here as 2.17 had it.
include(CheckSourceCompiles)
check_source_compiles(C "#include <features.h>
  _Static_assert(__GLIBC_PREREQ(2, 32), \"\"); int main(void) {}" RANKTAPE_GLIBC_IS_NEW)
if(RANKTAPE_GLIBC_IS_NEW AND NOT RANKTAPE_SANITIZE
   AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  add_subdirectory(old_glibc)
  set(system_libraries old_glibc)
else()
  set(system_libraries pthread ${CMAKE_DL_LIBS})
endif()

#Linked as C, so that they need no C++ runtime.They are never unloaded, since their fork and exit
#handlers and other libraries' NVTX tables point into them.
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "" PARENT_SCOPE)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")

foreach(library ranktape ranktape-osrt ranktape-mpi ranktape-idle)
  target_include_directories(${library} PRIVATE .)
  target_compile_features(${library} PRIVATE cxx_std_17)
  target_compile_options(${library} PRIVATE
    -Wall -Wextra -Wconversion -Wshadow ${RANKTAPE_WERROR}
    -fno-exceptions -fno-rtti -fno-threadsafe-statics -fvisibility=hidden
    -fno-plt -fasynchronous-unwind-tables)
#A search path into the build folder would load the stubs of old_glibc /.
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE C BUILD_WITH_INSTALL_RPATH ON)
  target_link_libraries(${library} PRIVATE ${system_libraries})
  target_link_options(${library} PRIVATE LINKER:-z,nodelete LINKER:-z,now)
  if(RANKTAPE_SANITIZE)
    set(sanitize -fsanitize=${RANKTAPE_SANITIZE} -fno-sanitize-recover=all)
    target_compile_options(${library} PRIVATE ${sanitize} -g)
    target_link_options(${library} PRIVATE ${sanitize})
  else()
    target_link_options(${library} PRIVATE LINKER:--no-undefined)
  endif()
  install(TARGETS ${library} LIBRARY DESTINATION ranktape/lib)
endforeach()

if(NOT RANKTAPE_SANITIZE)
#An event passes through three files, which are inlined into one another.
  target_compile_options(ranktape PRIVATE -flto)
  target_link_options(ranktape PRIVATE -flto=auto)

  add_subdirectory(pod)
  add_subdirectory(python)
  add_subdirectory(launcher)
endif()
