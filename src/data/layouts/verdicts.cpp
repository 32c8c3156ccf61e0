#include "data/layouts/verdicts.h"

#include <fmt/ranges.h>

#include <ranges>
#include <unordered_set>

#include "base/text.h"
#include "data/checks/checks.h"
#include "data/id_names.h"
#include "data/targets/readers.h"

namespace flashcaps::data {
namespace {

constexpr size_t kMostNamed = 10;

std::string summary_of(const Guess& guess) {
  constexpr size_t kMostClasses = 4;
  std::vector<std::string> labels = guess.catalog.classes();
  std::ranges::sort(labels, in_natural_order);
  return fmt::format("{} images of {} classes: {}{}", guess.catalog.size(), labels.size(),
                     fmt::join(labels | std::views::take(kMostClasses), ", "),
                     labels.size() > kMostClasses ? ", ..." : "");
}

std::string message_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.what();
  }
}

// A file is chosen by its path, and a reading of a folder by its layout.
std::string way_to(const Guess& guess, const io::Path& data, bool names_layout) {
  std::string settings = guess.settings;
  if (names_layout) settings += (settings.empty() ? "--set layout=" : " --set layout=") + guess.catalog.reading.layout;
  if (guess.path.lexically_normal() / "" == data.lexically_normal() / "") return "pass " + settings;
  const Catalog& catalog = guess.catalog;
  // Given alone, a table finds only the images below its own folder.
  const bool lies_apart = !catalog.sources.empty() && catalog.sources[0].name(0).starts_with("..");
  return fmt::format("{}give {} as the data{}{}", lies_apart ? "move the table up beside its images and " : "",
                     lies_apart ? "it" : shell_word(guess.path), settings.empty() ? "" : ", with ", settings);
}

std::string how_to_choose(const Guess& guess, const io::Path& data) {
  return way_to(guess, data,
                !guess.refutation.empty() || (guess.settings.empty() && std::filesystem::is_directory(guess.path)));
}

std::string sentence_for(const Guess& guess, const io::Path& data) {
  if (guess.failure) return fmt::format("The labels may be in {}, but {}.", guess.name, message_of(guess.failure));
  if (guess.refutation.empty())
    return fmt::format("For {} ({}), {}.", guess.name, summary_of(guess), how_to_choose(guess, data));
  return fmt::format("In {}, {}; to take them as they are, {}.", guess.name, guess.refutation,
                     how_to_choose(guess, data));
}

}  // namespace

bool is_plausible(const Guess& guess) {
  const Catalog& catalog = guess.catalog;
  if (catalog.holds_numbers) {
    const auto is_number = [](const std::string& label) {
      return label.ends_with(kAfterNumber) || measured_value(label);
    };
    return catalog.size() > 0 && std::ranges::all_of(catalog.labels.all(), is_number);
  }
  const int64_t classes = std::ssize(catalog.classes());
  const bool may_be_unique = catalog.reading.layout == "csv" || !catalog.reading.label_pattern.empty();
  return catalog.size() > 0 && classes > 1 &&
         (!may_be_unique || catalog.size() < 10 || !catalog.label_separator.empty() ||
          3 * classes < 2 * catalog.size());
}

std::string how_to_confirm(const Guess& guess, const io::Path& data) { return way_to(guess, data, true); }

Error unclear(const io::Path& data, const std::vector<Guess*>& contenders) {
  std::vector<std::string> sentences;
  for (const Guess* guess : contenders | std::views::take(kMostNamed)) sentences.push_back(sentence_for(*guess, data));
  return Error("it is not clear what the classes of {} are. {}", data.string(), fmt::join(sentences, " "));
}

void name_the_unused(const Guesses& all, DataFiles& files, Guess& chosen) {
  std::vector<std::string> notes, minor;
  std::set<io::Path> named;
  for (const Guess& other : all) {
    // Files that fail as arrays are weights or results, far more often than data.
    const bool could_matter =
        other.catalog.reading.layout == "csv" ||
        (!other.failure && (!other.has_class_folders() || (is_plausible(other) && other.refutation.empty() &&
                                                           other.standing != Guess::Standing::kPossible)));
    if (&other == &chosen || other.is_merged || !could_matter ||
        !named.insert(other.path / other.catalog.reading.layout).second)
      continue;
    // Such as the boxes of one class.
    if (other.standing == Guess::Standing::kPossible && 50 * other.catalog.size() < chosen.catalog.size()) {
      minor.push_back(other.catalog.reading.parts.empty() ? other.name : other.catalog.reading.parts[0].table);
      continue;
    }
    const bool has_no_labels = other.standing == Guess::Standing::kAside && !other.catalog.reading.parts.empty();
    notes.push_back(other.failure
                        ? fmt::format("{} is not used: {}", other.name,
                                      has_no_labels ? "it gives no labels of images" : message_of(other.failure))
                        : fmt::format("not used: {} ({}); for that, {}", other.name, summary_of(other),
                                      how_to_choose(other, files.root())));
  }
  if (!minor.empty())
    notes.push_back(fmt::format("{} tables of a few images each, such as {}, are not used", minor.size(), minor[0]));
  std::set<std::string> kinds;
  for (const std::string& name : files.others()) {
    const std::optional<std::string> advice = io::conversion_advice(name);
    if ((advice || io::has_image_extension(name)) && kinds.insert(io::extension_of(name)).second)
      notes.push_back(fmt::format("{} and any like it are not used{}", (files.root() / name).string(),
                                  advice ? ": it is " + *advice : ""));
  }
  if (notes.size() > kMostNamed) {
    notes[kMostNamed] = fmt::format("{} more tables or kinds of file are not used", notes.size() - kMostNamed);
    notes.resize(kMostNamed + 1);
  }
  std::unordered_set<std::string> used;
  for (const Catalog::Entry& entry : chosen.catalog.entries) used.insert(chosen.catalog.file_of(entry));
  const Reading& reading = chosen.catalog.reading;
  std::map<std::string, std::pair<int64_t, std::string>> left_out;  // By the reason: how many, and the first.
  for (const std::string& image : files.images()) {
    if (used.contains(image) || (image.ends_with(".npy") && !chosen.has_class_folders())) continue;
    const std::string reason = files.masks().kinds.contains(kind_of_file(image)) ? "are masks of others"
                               : !reading.label_pattern.empty()                  ? "do not fit label_pattern"
                               : chosen.has_class_folders()                      ? "are in no class folder"
                                                                                 : "are not in " + chosen.name;
    ++left_out.try_emplace(reason, 0, image).first->second.first;
  }
  for (const auto& [reason, images] : left_out)
    notes.push_back(fmt::format("{} images, such as {}, {}; left out", images.first, images.second, reason));
  std::ranges::move(notes, std::back_inserter(chosen.catalog.warnings));
}

void throw_any_failure(const Guesses& all, bool has_pictures) {
  for (const Guess& guess : all | std::views::reverse) {
    const bool could_be_the_data = guess.catalog.reading.layout == "csv" || guess.has_class_folders() || !has_pictures;
    if (guess.failure && guess.standing != Guess::Standing::kAside && could_be_the_data)
      std::rethrow_exception(guess.failure);
  }
}

std::string other_job(DataFiles& files) {
  if (const std::set<std::string>& masks = files.masks().kinds; !masks.empty())
    return fmt::format(" It is a set of images with masks, such as {}; to learn those, pass {}.", *masks.begin(),
                       kWayToMasks);
  std::unordered_set<std::string> stems;
  for (const std::string& image : files.images()) stems.insert(io::Path(image).stem());
  auto notes = files.others() | std::views::filter([&](const io::Path& file) { return stems.contains(file.stem()); });
  if (2 * std::ranges::distance(notes) > std::ssize(stems))
    return fmt::format(
        " Its images have files of their own, such as {}, which may hold masks or boxes; flashcaps takes masks only as "
        "images, and no boxes.",
        notes.front());
  for (const std::string& name : files.others()) {
    if (io::extension_of(name) != ".txt" && io::extension_of(name) != ".csv") continue;
    const io::Bytes text = io::map_file(files.root() / name);
    if (text.view.find_first_not_of("0123456789.,;- \t\r\n") == std::string::npos &&
        std::ranges::count(text.view, '\n') > 10)
      return fmt::format(" The table {} holds only numbers; to learn those, give it a column of paths.", name);
  }
  return "";
}

std::string patterns_to_offer(const io::Path& data, DataFiles& files, const ReadOptions& options) {
  std::string ways;
  std::set<std::vector<std::string>> offered;
  for (Guess& guess : guess_patterns(files, options, "")) {
    if (guess.failure || !is_plausible(guess) || 10 * guess.catalog.size() < 9 * std::ssize(files.images()) ||
        !offered.insert(guess.catalog.classes()).second)
      continue;
    guess.refutation = refute_classes(guess.catalog, options);
    // Many numbers that are not measured merely count the images.
    const bool are_counts = guess.refutation.empty() && guess.catalog.classes().size() > 2 * kMostNamed &&
                            whole_number(guess.catalog.classes()[0]);
    if (!are_counts) ways += ' ' + sentence_for(guess, data);
  }
  return ways;
}

void throw_nothing_found(const io::Path& data, const Guesses& all, DataFiles& files, const ReadOptions& options) {
  const bool is_folder = std::filesystem::is_directory(data);
  for (const std::string& name : is_folder ? files.others() : std::vector{data.filename().string()}) {
    if (const auto advice = io::conversion_advice(name))
      throw Error("{} is {}", (files.root() / name).string(), *advice);
  }
  const bool has_images = is_folder && !files.images().empty();
  const auto table =
      std::ranges::find_if(all, [](const Guess& of) { return of.failure && of.catalog.reading.layout == "csv"; });
  if (table != all.end() && !has_images) std::rethrow_exception(table->failure);
  if (const std::string& pattern = options.given.label_pattern; has_images && !pattern.empty())
    throw Error("label_pattern finds nothing in any path, such as {}", files.images().front());
  if (!options.given.layout.empty())
    throw Error("found nothing in {} for layout={}", data.string(), options.given.layout);
  if (!has_images) {
    throw Error(
        "found no data set in {}: expected class folders of images, a table, arrays (npz, npy, mat, HDF5, pickle), IDX "
        "or CIFAR files, or a zip or tar of those",
        data.string());
  }
  std::string ways = other_job(files);
  if (const io::Path folder = io::Path(files.images().front()).parent_path(); is_storage(folder.filename().native()))
    ways += fmt::format(" Folders such as {} only store them; if they are the classes, pass --set layout=folders.",
                        folder.string());
  ways += patterns_to_offer(data, files, options);
  // A mere list of paths has no column to offer.
  const auto is_list_of_paths = [&](const Reading::Part& part) {
    return files.table(part.table, part.numbering).columns().size() == 1;
  };
  if (table != all.end() && files.masks().kinds.empty() &&
      std::ranges::none_of(table->catalog.reading.parts, is_list_of_paths))
    throw MissingLabels("{} has images but no labels: {}.{}", data.string(), message_of(table->failure), ways);
  if (!files.masks().kinds.empty()) throw MissingLabels("{} has images but no labels.{}", data.string(), ways);
  throw MissingLabels(
      "{} has images but no labels.{} To label them, put them in a folder for each class, or fill in the table that "
      "this writes: flashcaps inspect {} --table {}.",
      data.string(), ways, shell_word(data), shell_word(data / "labels.csv"));
}

}  // namespace flashcaps::data
