include(GoogleTest)
precompiled_header(test_pch test_pch.h common gtest)
add_custom_target(unit_tests)

# test_program(NAME SOURCES glob... LIBRARIES library...)
function(test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} gtest)
  target_precompile_headers(${name} REUSE_FROM test_pch)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
  add_dependencies(unit_tests ${name})
endfunction()

# Tests are compiled far more often than they are run for long.
add_compile_options(-O0)
target_compile_options(test_pch PRIVATE -O0)

set(core system base config telemetry image cache sampling checkpoint formats dataset entrypoint)
list(TRANSFORM core APPEND /*.cpp)
test_program(core_tests SOURCES ${core} LIBRARIES trainer_dataset trainer_sampling entrypoint imaging)

if(NOT TRAINER_SANITIZE)
  test_program(torch_tests SOURCES model/*.cpp predict/*.cpp train/*.cpp LIBRARIES trainer_train torch)
endif()
set_source_files_properties(formats/formats_test.cpp PROPERTIES COMPILE_DEFINITIONS "SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\"")
