cmake_minimum_required(VERSION 3.22)
project(shoal_example LANGUAGES CXX)

find_package(shoal REQUIRED)
add_executable(train_and_predict train_and_predict.cpp)
target_link_libraries(train_and_predict PRIVATE shoal::shoal)
