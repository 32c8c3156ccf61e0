#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace flashcaps {

// Bytes that this process may use: the least of the machine's memory, its control group's limit and its own.
double memory_limit();

// The least memory limit of the control groups that `membership` lists, and of those above them; infinite without one.
double cgroup_memory_limit(const std::filesystem::path& membership = "/proc/self/cgroup",
                           const std::filesystem::path& mount = "/sys/fs/cgroup");

std::string cpu_name();

// "3.2 GiB"
std::string format_bytes(double bytes);

// An environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

}  // namespace flashcaps
