#include "data/layouts/image_finder.h"

#include <set>

#include "data/labels.h"

namespace flashcaps::data {
namespace {

// "a/b/c", "b/c" and "c"
std::vector<std::string> endings_of(const std::string& path) {
  std::vector<std::string> endings{path};
  for (size_t slash = 0; (slash = path.find('/', slash)) != std::string::npos;) endings.push_back(path.substr(++slash));
  return endings;
}

}  // namespace

std::optional<Role> role_of_folder(std::string_view path) {
  const size_t slash = path.find('/');
  return slash == std::string::npos ? std::nullopt : role_in_name(path.substr(0, slash));
}

// With a slash in front, only the whole path from the root matches.
const std::vector<size_t>& ImageFinder::ending_in(const std::string& path) {
  if (list_) {
    images_ = std::exchange(list_, nullptr)();
    for (size_t at = 0; at < images_.size(); ++at) {
      const std::string image = '/' + comparable(images_[at]);
      for (const std::string& name : std::set{image, io::Path(image).replace_extension().string()}) {
        for (const std::string& ending : endings_of(name)) by_ending_[ending].push_back(at);
      }
    }
  }
  static const std::vector<size_t> none;
  const auto found = by_ending_.find(comparable(path));
  return found == by_ending_.end() ? none : found->second;
}

std::vector<std::string> ImageFinder::find(const io::Path& table, std::optional<Role> role,
                                           const std::vector<std::string>& paths,
                                           const std::function<bool(const std::string&)>& taken) {
  const std::string folder = table.has_parent_path() ? table.parent_path().string() + '/' : "";
  std::vector<std::string> found;
  for (const std::string& path : paths) {
    const std::string whole = (io::Path(folder) / path).lexically_normal();
    std::error_code failure;
    found.push_back(std::filesystem::is_regular_file(root_ / whole, failure) ? whole : "");
  }
  // If most paths are right, one that is not must not be taken for a namesake elsewhere.
  const bool have_moved = 2 * std::ranges::count(found, "") >= std::ssize(found);
  for (size_t row = 0; row < paths.size(); ++row) {
    if (!found[row].empty()) continue;
    std::vector<size_t> matches = ending_in('/' + folder + paths[row]);
    if (matches.empty() && have_moved) matches = ending_in(paths[row]);
    for (const std::string& ending : endings_of(paths[row])) {
      for (const std::string& start : {folder, std::string()}) {
        if (matches.empty() && have_moved) matches = ending_in(fmt::format("/{}{}", start, ending));
      }
    }
    std::erase_if(matches, [&](size_t at) { return taken(images_[at]); });
    const auto prefer = [&](const auto& test) {
      if (std::ranges::any_of(matches, test)) std::erase_if(matches, std::not_fn(test));
    };
    prefer([&](size_t at) { return images_[at].starts_with(folder); });
    // train/1.jpg for train.csv, and test/1.jpg for test.csv.
    prefer([&](size_t at) {
      return role_of_folder(
                 std::string_view(images_[at]).substr(images_[at].starts_with(folder) ? folder.size() : 0)) ==
             role.value_or(Role::kTrain);
    });
    if (matches.size() > 1) {
      throw Error("{:?} in {} could be {} or {}; give paths from the table's folder", paths[row],
                  (root_ / table).string(), images_[matches[0]], images_[matches[1]]);
    }
    if (!matches.empty()) found[row] = images_[matches.front()];
  }
  return found;
}

}  // namespace flashcaps::data
