cmake_minimum_required(VERSION 3.20)
project(product CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)  # CMake splits an absolute one at a comma

execute_process(COMMAND aitbuild paths cmake OUTPUT_VARIABLE module OUTPUT_STRIP_TRAILING_WHITESPACE)
include("${module}")
aitbuild_add_model(net build.yaml)

add_executable(product main.cpp)
target_link_libraries(product PRIVATE net)
