#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

// This file loads the CUDA plug-in. SHOAL_CUDA_PLUGIN names another file to load in its place, such as the host build.

namespace shoal::device {

class Device;

/// Returns whether the plug-in and its libraries can be loaded, which needs no GPU.
bool has_cuda_plugin();

/// Returns the names of the GPUs that this process may use, or throws an `InputError` that says what is missing. A
/// process that has asked cannot fork workers that use GPUs, so with `in_child` a child asks in its place.
std::vector<std::string> visible_devices(bool in_child = false);

/// Opens one of those GPUs. `poll` is as in `Device::Setup`.
std::unique_ptr<Device> open_device(
    std::size_t number, std::function<void()> poll = [] {});

}  // namespace shoal::device
