#include "base/machine.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <regex>

#include "base/text.h"

namespace flashcaps {

double cgroup_memory_limit(const std::filesystem::path& membership, const std::filesystem::path& mount) {
  // Version 2 writes "0::/path", and version 1 "4:memory:/path".
  static const std::regex memory_group(R"(\d+:(|(?:[^:]*,)?memory(?:,[^:]*)?):/(.*))");
  double least = INFINITY;
  std::ifstream lines(membership);
  for (std::string line; std::getline(lines, line);) {
    std::smatch parts;
    if (!std::regex_match(line, parts, memory_group)) continue;
    // A container has its own group mounted as the root, so the walk must reach that.
    for (std::filesystem::path group = parts[2].str();; group = group.parent_path()) {
      std::ifstream file(parts[1].length() == 0 ? mount / group / "memory.max"
                                                : mount / "memory" / group / "memory.limit_in_bytes");
      if (double limit = 0; file >> limit) least = std::min(least, limit);
      if (!group.has_relative_path()) break;
    }
  }
  return least;
}

double memory_limit() {
  const double physical = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGE_SIZE));
  rlimit address_space{};
  getrlimit(RLIMIT_AS, &address_space);
  return std::min({physical, cgroup_memory_limit(), static_cast<double>(address_space.rlim_cur)});
}

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return trimmed(line.substr(line.find(':') + 1));
  }
  return "unknown CPU";
}

std::string format_bytes(double bytes) {
  const double mebibytes = bytes / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes) : fmt::format("{:.1f} GiB", mebibytes / 1024);
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == 0) return std::nullopt;
  return value;
}

}  // namespace flashcaps
