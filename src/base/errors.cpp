#include "base/errors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/host.h"

namespace flashcaps {
namespace {

size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == to[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

SystemError system_failure(std::string_view action, const std::string& path, int code) {
  return {code, "cannot {} {}: {}", action, path, std::strerror(code)};
}

UsageError unknown_name(std::string_view kind, const std::string& name, const std::vector<std::string>& known) {
  const auto distance = [&](const std::string& other) {
    return name.size() > 3 && other.starts_with(name) ? 1 : edit_distance(name, other);
  };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  const bool is_near = distance(nearest) <= std::clamp<size_t>(name.size() / 3, name.size() > 3 ? 2 : 1, 4);
  const bool worth_listing = known.size() > (is_near ? 1 : 0) && known.size() <= 9;
  return UsageError("unknown {} '{}'{}{}", kind, name, is_near ? fmt::format("; did you mean '{}'?", nearest) : ".",
                    worth_listing ? fmt::format(" Choices: {}", fmt::join(known, ", ")) : "");
}

void note(std::string_view message) {
  if (!Quiet::active()) print_line(message);
}
void warn(std::string_view message) { print_line(fmt::format("warning: {}", message)); }

}  // namespace flashcaps
