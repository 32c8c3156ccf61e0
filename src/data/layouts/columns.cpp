#include "data/layouts/columns.h"

#include <ranges>
#include <regex>

#include "data/catalog.h"
#include "data/id_names.h"
#include "data/targets/readers.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

// With separators of thousands, a currency or a unit, as in "$1,500" or "12 kg".
bool is_dressed_number(const std::string& text) {
  static const std::regex dressed(R"(-?(?:\$|€|£)? ?\d+(?:[,. ']\d{3})*(?:[,.]\d+)?(?:%|€| [^\d ]{1,5})?)");
  return text.size() < 64 && std::regex_match(text, dressed);
}

// Columns that describe an image, and that nobody classifies by.
bool describes_the_file(const std::string& name) {
  static const std::regex pattern(
      "|(?:image|img|file)?(?:width|height|size|bytes|format|mode|channels)|licen[cs]e.*|author|photographer|owner|"
      "credit|copyright|.*url|date|time|timestamp|fold|[xy](?:min|max|[12])|roi[xy][12]|md5|sha\\d*|hash|caption|text|"
      "notes?|comments?|is(?:train|val|valid|test)");
  return name == Catalog::kChecksums || std::regex_match(squeezed(name.substr(0, 200)), pattern);
}

// The split that a column of true and false marks: "is_valid", "in_test", "is_training_image". A bare "train" is also
// a vehicle.
std::optional<Role> split_flagged_by(const std::string& name, bool may_be_a_class) {
  static const std::regex pattern("(is|in|for|used?(?:for|in|as))?(.*?)(?:image|flag|sample)?");
  const std::string word = squeezed(name.substr(0, 200));
  std::smatch parts;
  std::regex_match(word, parts, pattern);
  return may_be_a_class && !parts[1].matched ? std::nullopt : role_of_word(parts[2].str());
}

bool is_zero_or_one(const std::string& mark) { return mark == "0" || mark == "1"; }

}  // namespace

bool is_named_for_splits(const std::string& file) {
  return std::regex_search(io::Path(file).filename().string(), std::regex("split|partition", std::regex::icase));
}

size_t Columns::Profile::count_if(const std::function<bool(const std::string&)>& test) const {
  size_t sum = 0;
  for (const auto& [mark, count] : counts) sum += test(mark) ? count : 0;
  return sum;
}

Columns::Columns(const Table& table, const ReadOptions& options)
    : table_(table),
      label_(table.find_column(options.label_names())),
      group_(table.find_column(options.group_names())) {
  find_images(options);
  if (!lists_images()) return;
  if (!options.given.groups_key.empty() && label_ && !group_)
    throw Error("{} has no column {:?} for the groups", table.name(), options.given.groups_key);
  for (size_t column = 0; column < table.columns().size(); ++column) {
    if (column != path_ && column != group_ && !std::ranges::binary_search(pixels_, column)) spare_.push_back({column});
  }
  Cells cells;
  for (io::CsvReader rows = table.rows(); table.next(rows, cells); ++rows_) {
    is_cut_short_ = rows.quote_left_open();
    for (Profile& profile : spare_) ++profile.counts[mark_in(cells[profile.column])];
  }
  if (options.ignores_groups) group_.reset();
  find_splits(options);
  options.reads_numbers ? find_numbers(options) : find_labels(options);
}

void Columns::find_images(const ReadOptions& options) {
  const std::vector<std::string>& names = table_.columns();
  Cells first(names.size());
  if (io::CsvReader rows = table_.rows(); !table_.next(rows, first)) return;
  const auto columns_where = [&](const std::function<bool(size_t)>& test) {
    std::vector<size_t> found;
    for (size_t at = 0; at < names.size(); ++at) {
      if (at != label_ && at != group_ && test(at)) found.push_back(at);
    }
    return found;
  };
  path_ = table_.find_column(path_names(options));
  if (!path_ && !options.given.images_key.empty()) return;
  const auto is_given = [&](size_t at) { return path_.value_or(at) == at; };
  pixels_ = columns_where([&](size_t at) { return is_given(at) && holds_pixels(first[at]); });
  pixels_.resize(std::min<size_t>(pixels_.size(), 1));
  auto paths = columns_where([&](size_t at) { return io::has_image_extension(value_in(first[at])); });
  if (paths.empty() || options.expects == Expected::kSignals)
    paths = columns_where([&](size_t at) { return io::is_sound_file(value_in(first[at])); });
  if (!path_ && !paths.empty()) path_ = paths.front();
  if (path_ && pixels_ == std::vector{*path_}) path_.reset();
  if (path_) pixels_.clear();
  if (lists_images()) return;

  const auto counts_rows = [&](size_t at) {
    const std::string name = squeezed(names[at]);
    return name.empty() || name == "index" || name == "unnamed0";
  };
  const auto is_id = [&](size_t at) { return std::ranges::count(bare_names(), squeezed(names[at])) > 0; };
  pixels_ = columns_where([&](size_t at) { return squeezed(names[at]).starts_with("pixel"); });
  if (pixels_.empty()) {
    pixels_ = columns_where([&](size_t at) {
      const bool is_label = !table_.has_header() && !label_ && at == 0;
      return !is_label && !counts_rows(at) && !is_id(at) && squeezed(names[at]) != "split" && !role_of_word(first[at]);
    });
  }
  const auto is_binary = [&](size_t at) { return is_zero_or_one(mark_in(first[at])); };
  const bool are_flags = !label_ && table_.find_column(bare_names()) && std::ranges::all_of(pixels_, is_binary);
  if (pixels_.size() >= kLeastPixels && !are_flags) return;
  pixels_.clear();

  has_bare_names_ = true;
  std::vector<size_t> bare = columns_where(
      [&](size_t at) { return !counts_rows(at) && std::ranges::count(table_.columns_of_names(), at) > 0; });
  path_ = table_.find_column(bare_names());
  if (bare.size() == 1 || (!bare.empty() && !table_.has_header())) path_ = bare.front();
}

// A few spoilt cells are for the reader to name, and so are blanks and -1 for "uncertain". Without zeros or blanks, -1
// is a class.
bool Columns::is_flag(const Profile& profile) const {
  const size_t blanks = profile.count_if(is_missing);
  const bool may_be_uncertain = blanks > 0 || profile.counts.contains("0");
  const size_t fitting = profile.count_if(
      [&](const std::string& mark) { return is_zero_or_one(mark) || (may_be_uncertain && mark == "-1"); });
  return table_.has_header() && profile.count_if(is_zero_or_one) > 0 && 10 * (fitting + blanks) >= 9 * rows_;
}

void Columns::find_splits(const ReadOptions& options) {
  const auto is_split_word = [](const std::string& mark) { return role_of_word(mark).has_value(); };
  const auto is_called_so = [&](const Profile& of) {
    return std::set<std::string>{"split", "subset", "partition"}.contains(squeezed(name_of(of))) ||
           (spare_.size() == 1 && is_named_for_splits(table_.name()));
  };
  const auto may_be = [&](const Profile& of) { return of.column != label_; };
  auto candidates = spare_ | std::views::filter(may_be);
  auto found = std::ranges::find_if(candidates, [&](const Profile& of) {
    return 2 * of.count_if(is_split_word) > rows_ &&
           (of.counts.size() <= 3 || 10 * of.count_if(is_split_word) >= 9 * rows_);
  });
  const bool has_words = found != candidates.end();
  if (!has_words) found = std::ranges::find_if(candidates, is_called_so);
  if (found != candidates.end() && !split_flagged_by(name_of(*found), false)) {
    // Numbers count through the splits. Of two, the commoner is for training.
    const auto& counts = found->counts;
    const bool has_val = counts.contains("2");
    const std::string most = std::ranges::max_element(counts, {}, [](const auto& of) { return of.second; })->first;
    const bool are_numbers = (most == "0" || (most == "1" && !has_val)) && !counts.contains("3");
    for (const std::string& mark : std::views::keys(counts)) {
      std::optional<Role> role = role_of_word(mark);
      if (are_numbers && (is_zero_or_one(mark) || mark == "2"))
        role = mark == most ? Role::kTrain : has_val && mark == "1" ? Role::kVal : Role::kTest;
      if (role) split_marks_.push_back({name_of(*found), mark, *role});
    }
    if (split_marks_.empty() && squeezed(name_of(*found)) == "split")
      split_marks_.push_back({name_of(*found), "train", Role::kTrain});
  }
  if (split_marks_.empty() && !options.repeats_a_run) {
    const bool may_be_classes = !label_ && std::ranges::any_of(spare_, [&](const Profile& of) {
      return is_flag(of) && !split_flagged_by(name_of(of), false);
    });
    for (const Profile& profile : candidates) {
      const std::optional<Role> role = split_flagged_by(name_of(profile), may_be_classes);
      // Where most rows are "valid", that word means sound.
      const bool is_of_most = 2 * profile.count_if([](const std::string& mark) { return mark == "1"; }) > rows_;
      if (role && is_flag(profile) && !(is_of_most && role == Role::kVal))
        split_marks_.push_back({name_of(profile), "1", *role});
    }
    const auto has = [&](Role role) { return std::ranges::count(split_marks_, role, &Reading::SplitMark::split) > 0; };
    if (!split_marks_.empty())
      split_marks_.push_back({split_marks_.back().column, "0",
                              !has(Role::kTrain) ? Role::kTrain
                              : has(Role::kTest) ? Role::kVal
                                                 : Role::kTest});
  }
  std::erase_if(spare_, [&](const Profile& of) {
    return std::ranges::count(split_marks_, name_of(of), &Reading::SplitMark::column) > 0;
  });
}

std::vector<std::string> Columns::class_flags() const {
  std::vector<std::string> names;
  for (const Profile& profile : spare_) {
    if (is_flag(profile) && !describes_the_file(name_of(profile))) names.push_back(name_of(profile));
  }
  return names;
}

std::vector<std::string> Columns::other_flags() const {
  std::vector<std::string> names;
  for (const Profile& profile : spare_) {
    if (is_flag(profile) && describes_the_file(name_of(profile)) && !name_of(profile).empty())
      names.push_back(name_of(profile));
  }
  return names;
}

// Rows with a spoilt cell do not count.
bool Columns::mark_one_class_a_row(const std::vector<std::string>& flags) const {
  std::vector<size_t> columns(flags.size());
  std::ranges::transform(flags, columns.begin(), [&](const std::string& name) { return table_.column(name); });
  Cells cells;
  for (io::CsvReader rows = table_.rows(); table_.next(rows, cells);) {
    const auto marks = columns | std::views::transform([&](size_t column) { return mark_in(cells[column]); });
    if (std::ranges::count(marks, "1") != 1 && std::ranges::all_of(marks, is_zero_or_one)) return false;
  }
  return true;
}

void Columns::find_labels(const ReadOptions& options) {
  const std::vector<std::string>& names = table_.columns();
  const std::vector<std::string> flags = class_flags();
  const bool has_flags = flags.size() > 1;
  const auto settle = [&](const std::string& key) {
    label_keys_ = {key};
    has_certain_labels_ = true;
  };
  if (has_flags && options.label_names().front() == squeezed(kOneHot)) return settle(kOneHot);
  // A column that names other images holds masks, and one without values is a competition's.
  std::erase_if(spare_, [&](const Profile& of) {
    return 2 * of.count_if(io::names_a_sample) > rows_ || (of.count_if(&std::string::empty) == rows_ && !is_cut_short_);
  });
  const bool is_alone =
      spare_.size() == 1 &&
      (!table_.has_header() || (names.size() == 2 && !has_bare_names_ && !table_.find_column(path_names(options))));
  if (!label_ && options.given.labels_key.empty() && is_alone) label_ = spare_.front().column;
  if (label_) {
    if (std::ranges::count(spare_, *label_, &Profile::column) == 0) return;
    // "Target" is also a class or a trait like any other.
    const std::string& name = names[*label_];
    const bool is_vague =
        squeezed(name) == "target" && squeezed(name) != options.label_names().front() && !options.repeats_a_run;
    if (!is_vague || !has_flags) return settle(name);
    if (std::ranges::count(flags, name) > 0 && mark_one_class_a_row(flags)) return settle(kOneHot);
    if (std::ssize(flags) - std::ranges::count(flags, name) < 2) return settle(name);
    label_keys_ = {kOneHot, name};
    return;
  }
  // "a.jpg CC-BY by Owner" is a sentence.
  const auto is_constant = [](const Profile& of) { return of.counts.size() == 1; };
  const auto is_word = [&](const Profile& of) { return is_constant(of) && !number_in(of.counts.begin()->first); };
  if (!options.given.labels_key.empty() || (!table_.has_header() && std::ranges::count_if(spare_, is_word) > 1)) return;
  const bool is_one_hot = has_flags && mark_one_class_a_row(flags);
  bool has_others = false;
  for (const Profile& profile : spare_) {
    const std::string& name = name_of(profile);
    const bool repeats = !is_constant(profile) && profile.counts.size() <= std::max<size_t>(3, rows_ / 2);
    const bool is_measured = names_a_measurement(name);
    if (!(repeats || is_measured) || describes_the_file(name) || (names_ids(name) && !names_classes(name)) ||
        (is_one_hot && is_flag(profile)))
      continue;
    label_keys_.push_back(name);
    has_others |= !is_flag(profile) && !is_measured;
  }
  // Beside other candidates, 0/1 columns may also be traits, of which any one could be the label.
  if (has_flags && !has_others) return settle(kOneHot);
  if (has_flags) label_keys_.insert(label_keys_.begin(), kOneHot);
}

// The columns that the user or the model names; or one with a label's usual name; or else all that hold numbers.
void Columns::find_numbers(const ReadOptions& options) {
  const auto find = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      const std::optional<size_t> column = table_.find_column({squeezed(name)});
      if (!column) return numbers_.clear();
      numbers_.push_back(table_.columns()[*column]);
    }
  };
  const std::string& key = options.given.labels_key;
  static const std::regex comma(",");
  if (!key.empty()) find({key});
  if (!key.empty() && numbers_.empty()) find({std::sregex_token_iterator(key.begin(), key.end(), comma, -1), {}});
  if (key.empty()) find(options.model_classes);
  if (key.empty() && numbers_.empty() && options.model_classes.size() < 2) {
    std::vector<std::string> usual;
    for (const Profile& profile : spare_) {
      const std::string& name = name_of(profile);
      const size_t values = profile.count_if([&](const std::string& mark) {
        return measured_value(mark).has_value() || (!options.given.task.empty() && is_dressed_number(mark));
      });
      // Dressed numbers and a few spoilt cells are for the reader to name, so that no column is lost in silence.
      if (10 * values < 9 * rows_ || profile.counts.size() < 2 || describes_the_file(name) || names_ids(name)) continue;
      (profile.column == label_ ? usual : numbers_).push_back(name);
    }
    // Beside a column of classes, numbers are the task only if the user says so.
    if (!usual.empty() || (label_ && options.given.task.empty())) numbers_ = usual;
  }
  has_certain_labels_ = !numbers_.empty();
  if (has_certain_labels_) label_keys_ = {numbers_.front()};
}

Reading::Part Columns::part(const std::string& labels_key) const {
  const std::vector<std::string>& names = table_.columns();
  Reading::Part part{.images = path_ ? names[*path_] : "",
                     .pixels = pixels_,
                     .groups = group_ ? names[*group_] : "",
                     .split_marks = split_marks_};
  // Another split's table may call the column by another of the usual names.
  const std::string key = has_certain_labels_ && !labels_key.empty() ? label_keys_.front() : labels_key;
  if (std::ranges::count(spare_, key, [&](const Profile& of) { return name_of(of); }) > 0) part.labels = {key};
  if (key == kOneHot && class_flags().size() > 1) part.labels = class_flags();
  if (!numbers_.empty() && !labels_key.empty()) part.labels = numbers_;
  return part;
}

}  // namespace flashcaps::data
