// Walks down a tree of images, past wrappings, splits and parts, to the folders that are the classes.
#include <ranges>
#include <span>

#include "base/text.h"
#include "data/id_names.h"
#include "data/layouts/layouts.h"
#include "data/layouts/level.h"

namespace flashcaps::data {
namespace {

// "a/b/c" -> "a". Empty for a path without a folder.
std::string_view first_folder(std::string_view path) {
  return path.substr(0, path.find('/') == std::string_view::npos ? 0 : path.find('/'));
}

std::string_view without_first_folder(std::string_view path) { return path.substr(path.find('/') + 1); }

// One part of the reading so far, with the rest of the paths of the images in it.
struct Branch {
  Reading::Part part;
  std::vector<std::string_view> paths;

  // An empty name stands for any folder.
  void enter(std::string_view name) {
    std::erase_if(paths,
                  [&](auto path) { return name.empty() ? first_folder(path).empty() : first_folder(path) != name; });
    std::ranges::transform(paths, paths.begin(), without_first_folder);
    part.folders.emplace_back(name);
  }
};

Level level_of(std::span<const Branch> branches) {
  Level folders;
  for (const Branch& branch : branches) {
    for (const std::string_view path : branch.paths) {
      if (first_folder(path).empty()) continue;
      Folder& folder = folders[first_folder(path)];
      ++folder.images;
      const std::string_view rest = without_first_folder(path);
      if (first_folder(rest).empty()) continue;
      folder.subfolders.insert(first_folder(rest));
      if (const auto inner = first_folder(without_first_folder(rest)); !inner.empty())
        folder.inner_folders.insert(inner);
    }
  }
  return folders;
}

class Walk {
 public:
  // Where the folders leave it open whether they are the classes, it goes further down only if `deeper`.
  Walk(const DataFiles& files, const std::set<std::string>& masks, const ReadOptions& options, bool deeper)
      : root_(files.root()), options_(options), deeper_(deeper), reading_{.layout = "folders", .masks = masks} {
    for (const std::string& path : files.images()) {
      if (masks.empty() || !masks.contains(kind_of_file(path))) branches_[0].paths.push_back(path);
    }
    while (descend()) {
    }
  }

  bool met_doubt() const { return met_doubt_; }

  // It has no parts if the folders are no classes.
  Reading reading() {
    const Level classes = level_of(branches_);
    const bool are_no_classes = are_storage(classes) || (classes.size() == 1 && is_generic(classes.begin()->first));
    if (classes.empty() || (are_no_classes && !is_literal())) return reading_;
    for (Branch& branch : branches_) {
      branch.part.label_folder = branch.part.folders.size();
      branch.enter("");
    }
    if (!has_splits() && !options_.repeats_a_run && hold_their_own_splits(classes))
      enter_splits(splits_among(level_of(branches_)));
    for (const Branch& branch : branches_) {
      if (!branch.paths.empty()) reading_.parts.push_back(branch.part);
    }
    return reading_;
  }

 private:
  // The user has said that the first folders are the classes.
  bool is_literal() const { return options_.given.layout == "folders" || options_.takes_every_folder; }
  bool has_splits() const { return branches_[0].part.split.has_value(); }

  bool holds(Answer answer) {
    met_doubt_ |= answer == Answer::kMaybe;
    return answer == Answer::kYes || (answer == Answer::kMaybe && deeper_);
  }

  // Returns false at the classes.
  bool descend() {
    const Level folders = level_of(branches_);
    if (folders.empty()) return false;
    if (const auto found = strays(folders); !found.empty() && !is_literal()) {
      for (Branch& branch : branches_)
        std::erase_if(branch.paths, [&](auto path) { return found.contains(first_folder(path)); });
      for (const std::string_view name : found) reading_.strays.emplace(name);
      return true;
    }
    if (const auto splits = splits_among(folders); !splits.empty() && !has_splits()) {
      enter_splits(splits);
      pass_folders_of_one_split();
      return true;
    }
    if ((!is_literal() || (folders.size() == 1 && !has_splits())) && holds(is_wrapping(folders))) {
      for (Branch& branch : branches_) branch.enter(largest(folders));
      if (std::vector<std::string>& passed = branches_[0].part.folders; passed.size() == 1 && !has_splits())
        reading_.folder /= std::exchange(passed, {}).front();
      return true;
    }
    const bool is_asked_for = options_.given.layout == "subfolders" && reading_.layout != "subfolders";
    if (!is_asked_for && (is_literal() || !holds(are_parts(folders)))) return false;
    for (Branch& branch : branches_) branch.enter("");
    reading_.layout = "subfolders";
    deeper_ = false;
    return true;
  }

  void enter_splits(const std::map<std::string_view, Role>& splits) {
    const Branch whole = std::exchange(branches_, {}).front();
    std::map<Role, std::string_view> names;
    for (const auto& [name, role] : splits) {
      if (const auto [other, is_new] = names.try_emplace(role, name); !is_new)
        throw Error("{} has two folders for the {} split, {} and {}; keep one", (root_ / reading_.folder).string(),
                    split_name(role), other->second, name);
      branches_.push_back(whole);
      branches_.back().part.split = role;
      branches_.back().enter(name);
    }
  }

  // Unzipping makes train/train/CLASS, and loaders that need a folder make test/all_images, which has no labels.
  void pass_folders_of_one_split() {
    std::vector<std::string> classes;
    for (const Branch& branch : branches_) {
      for (const auto& [name, folder] : branch.part.split == Role::kTrain ? level_of({&branch, 1}) : Level())
        classes.push_back(comparable(std::string(name)));
    }
    for (Branch& branch : branches_) {
      const Level own = level_of({&branch, 1});
      if (own.size() != 1) continue;
      const auto& [name, folder] = *own.begin();
      const bool is_training = branch.part.split == Role::kTrain;
      // Without more folders below, train/train is the vehicle.
      const bool is_doubled =
          squeezed(name) == squeezed(branch.part.folders.back()) && (!folder.subfolders.empty() || !is_training);
      const bool is_no_class =
          !is_literal() && classes.size() > 1 && match_labels({comparable(std::string(name))}, classes)[0] < 0;
      if (is_doubled || is_no_class || squeezed(name) == "images") branch.enter(name);
    }
  }

  io::Path root_;
  const ReadOptions& options_;
  bool deeper_;
  Reading reading_;
  std::vector<Branch> branches_{1};
  bool met_doubt_ = false;
};

// Flat pixels do not prove a mask, so a folder of them that would be a class is not left out unasked.
void require_masks_within_classes(const DataFiles& files, const Masks& masks, const Reading& reading) {
  for (const auto& [mask, photograph] : masks.by_pixels) {
    const auto class_folder = [&](const std::string& path) {
      std::string_view rest = std::string_view(path).substr(
          std::min(path.size(), reading.folder.empty() ? 0 : reading.folder.native().size() + 1));
      for (size_t at = 0; at < reading.parts[0].label_folder; ++at) rest = without_first_folder(rest);
      return first_folder(rest);
    };
    const bool would_be_a_class =
        !class_folder(mask).empty() && std::ranges::none_of(files.images(), [&](const std::string& image) {
          return class_folder(image) == class_folder(mask) && !masks.kinds.contains(kind_of_file(image));
        });
    if (would_be_a_class) {
      throw Error(
          "it is not clear what the classes of {} are: {} has only a few flat levels, beside the photograph {}, so its "
          "folder seems to hold masks; move it away, or if it is a class, pass --set layout=folders",
          files.root().string(), mask, photograph);
    }
  }
}

}  // namespace

Guesses guess_folders(DataFiles& files, const ReadOptions& options) {
  Masks masks = options.takes_every_folder ? Masks() : files.masks();
  if (options.given.layout == "folders") {
    for (const auto& [mask, photograph] : std::exchange(masks.by_pixels, {})) {
      if (io::Path(mask).parent_path() != io::Path(photograph).parent_path()) masks.kinds.erase(kind_of_file(mask));
    }
  }
  Guesses all;
  bool is_open = false;
  const auto guess_at = [&](bool deeper) {
    Guess guess{fmt::format("the {} in {}", deeper ? "subfolders" : "folders", files.root().string()), files.root()};
    Reading& reading = guess.catalog.reading = {"folders"};
    guess.attempt([&] {
      Walk walk(files, masks.kinds, options, deeper);
      is_open |= walk.met_doubt();
      reading = walk.reading();
      if (reading.parts.empty()) return;
      read_files(files, options, guess.catalog);
      require_masks_within_classes(files, masks, reading);
    });
    if (!reading.folder.empty()) guess.path /= reading.folder;
    if (is_open) guess.standing = Guess::Standing::kPossible;
    if (guess.failure || !reading.parts.empty()) all.push_back(std::move(guess));
  };
  guess_at(false);
  if (is_open && options.given.layout != "subfolders") guess_at(true);
  return all;
}

Guesses guess_patterns(DataFiles& files, const ReadOptions& options, const std::string& label_pattern) {
  // The words before a number, as in "cat.17.jpg"; then each of the first fields between underscores.
  std::vector<std::string> patterns{R"(([^/\d]*[^/\d _.-])[ _.-]*\d+\.\w+$)", R"((\d+)_[^/]*$)",
                                    R"([^/_]+_([^/_.]+)[^/]*$)", R"([^/_]+_[^/_]+_([^/_.]+)[^/]*$)"};
  // Where one folder has nearly all the images, those elsewhere are figures.
  const std::vector<std::string>& images = files.images();
  const std::string folder = images.empty() ? "" : io::Path(images[images.size() / 2]).parent_path().filename();
  const auto is_there = [&](const std::string& path) { return path.find(folder + '/') != std::string::npos; };
  const bool is_plain = !folder.empty() && shell_word(folder) == folder;
  for (std::string& pattern : patterns)
    pattern.insert(0, is_plain && 10 * std::ranges::count_if(images, is_there) >= 9 * std::ssize(images) ? folder + '/'
                                                                                                         : "(?:^|/)");
  if (!label_pattern.empty()) patterns = {label_pattern};
  // A flat picture whose name starts otherwise than its twin's may be of another class.
  std::set<std::string> masks = files.masks().kinds;
  for (const auto& [mask, photograph] : files.masks().by_pixels) {
    if (io::Path(mask).filename().native()[0] != io::Path(photograph).filename().native()[0])
      masks.erase(kind_of_file(mask));
  }
  Guesses all;
  for (const std::string& pattern : patterns) {
    Guess guess{fmt::format("the files' names in {}", files.root().string()), files.root()};
    guess.catalog.reading = {.layout = "folders", .parts = {{}}, .label_pattern = pattern, .masks = masks};
    guess.attempt([&] { read_files(files, options, guess.catalog); });
    if (label_pattern.empty()) guess.settings = "--set " + shell_word("label_pattern=" + pattern);
    all.push_back(std::move(guess));
  }
  return all;
}

}  // namespace flashcaps::data
