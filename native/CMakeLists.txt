set(RANKTAPE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

# The NVTX headers come from NVIDIA's wheel, a build requirement.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import nvidia; print(*(p + '/cu13/include' for p in nvidia.__path__), sep=';', end='')"
  OUTPUT_VARIABLE wheel_includes COMMAND_ERROR_IS_FATAL ANY)
find_path(NVTX_INCLUDE nvtx3/nvToolsExtPayload.h PATHS ${wheel_includes} NO_DEFAULT_PATH NO_CACHE
          REQUIRED)

add_library(ranktape SHARED
  base/json.cpp
  base/text.cpp
  cuda/buffers.cpp
  cuda/calls.cpp
  cuda/cupti.cpp
  cuda/devices.cpp
  cuda/flusher.cpp
  cuda/gpu_clock.cpp
  cuda/locate.cpp
  cuda/session.cpp
  cuda/work.cpp
  nvtx/event.cpp
  nvtx/injection.cpp
  nvtx/payload_json.cpp
  nvtx/registry.cpp
  nvtx/schema.cpp
  process/describe.cpp
  process/destination.cpp
  process/secrets.cpp
  process/settings.cpp
  tape/chunk.cpp
  tape/clock.cpp
  tape/lock.cpp
  tape/recording.cpp
  tape/tape.cpp
  tape/tape_file.cpp
  tape/thread_log.cpp
  torch/agent_calls.cpp
  torch/inputs.cpp
  torch/operators.cpp)

target_include_directories(ranktape PRIVATE .)
target_include_directories(ranktape SYSTEM PRIVATE ${NVTX_INCLUDE})
target_compile_features(ranktape PRIVATE cxx_std_17)
target_compile_definitions(ranktape PRIVATE NVTX_NO_IMPL)
target_compile_options(ranktape PRIVATE
  -Wall -Wextra -Wconversion -Wshadow -Werror
  -fno-exceptions -fno-rtti -fno-threadsafe-statics -fvisibility=hidden
  -fno-plt)

# Linked as C, so that it needs no C++ runtime. It is never unloaded, since its fork and exit
# handlers and other libraries' NVTX tables point into it.
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "" PARENT_SCOPE)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set_target_properties(ranktape PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(ranktape PRIVATE pthread ${CMAKE_DL_LIBS})
target_link_options(ranktape PRIVATE
  LINKER:-z,nodelete LINKER:-z,now LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

if(RANKTAPE_SANITIZE)
  set(sanitize -fsanitize=${RANKTAPE_SANITIZE} -fno-sanitize-recover=all)
  target_compile_options(ranktape PRIVATE ${sanitize} -g)
  target_link_options(ranktape PRIVATE ${sanitize})
else()
  # An event passes through three files, which are inlined into one another.
  target_compile_options(ranktape PRIVATE -flto)
  target_link_options(ranktape PRIVATE -flto=auto LINKER:--no-undefined)
endif()

install(TARGETS ranktape LIBRARY DESTINATION ranktape/lib)
