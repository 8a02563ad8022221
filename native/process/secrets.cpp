#include "process/secrets.h"

#include "base/attributes.h"
#include "process/words.h"

namespace ranktape {
namespace {

constexpr char kMask[] = "***";
constexpr char kSpaces[] = " \t\r\n";
constexpr char kQuotes[] = "\"'";
constexpr char kAfterUrl[] = " \t\r\n\"<>";

Text& add(Text& out, Word word) { return out.add(word.data, word.size); }

void add_if(bool is_kept, Word word, Text& out) { is_kept ? add(out, word) : out.add(kMask); }

// Writes each part between slashes that passes, and a mask for each other.
void add_path(Word path, bool (*passes)(Word), Text& out) {
    for (;; path = path.from(path.find_any("/") + 1), out.add('/')) {
        const Word part = path.until(path.find_any("/"));
        add_if(!part.size || passes(part), part, out);
        if (part.size == path.size) return;
    }
}

// Where the host begins in what follows `://`. A password may hold a slash, and a path an at sign.
size_t find_host(Word url) {
    const Word first = url.until(url.find_any("/"));
    const size_t colon = first.find_any(":");
    const Word port = first.from(colon < first.size ? colon + 1 : colon);
    const bool may_be_password =
        colon < first.size && !(port.size && is_harmless(first.from(colon)));
    size_t host = 0;
    for (size_t i = 0; i < (may_be_password ? url.size : first.size); ++i) {
        if (url.data[i] == '@') host = i + 1;
    }
    return host;
}

void add_query(Word query, Text& out) {
    while (query.size) {
        out.add(query.data[0]);
        query = query.from(1);
        const Word item = query.until(query.find_any("&#;"));
        const Word name = item.until(item.find_any("="));
        if (name.size < item.size && is_identifier(name)) {
            const Word value = item.from(name.size + 1);
            add_if(!is_secret_name(name) && is_harmless(value), value, add(out, name).add('='));
        } else {
            add_if(is_harmless(item), item, out);
        }
        query = query.from(item.size);
    }
}

// `url` is what follows `://`.
void add_url(Word url, bool (*is_kept)(Word part), Text& out) {
    if (const size_t host = find_host(url)) {
        out.add(kMask).add('@');
        url = url.from(host);
    }
    const Word place = url.until(url.find_any("?#;"));
    const Word host = place.until(place.find_any("/"));
    add_path(place.from(host.size), is_kept, add(out, host));
    add_query(url.from(place.size), out);
}

// The URL, or the query's value, that begins the text. A last backslash escapes the quote after it.
Word first_url(Word text, const char* more_ends = "") {
    Word url = text.until(text.find_any(kAfterUrl));
    url = url.until(url.find_any(more_ends));
    while (url.size && url.data[url.size - 1] == '\\') --url.size;
    return url;
}

// Writes what follows a mark at the start of the text, if that is a URL's `://` or a parameter
// with a secret's name, as in a request's path. Returns how much of the text it has taken.
size_t add_if_secret(Word text, Text& out) {
    if (const size_t size = text.starts_with("://") ? 3 : text.starts_with(":\\/\\/") ? 5 : 0) {
        const Word url = first_url(text.from(size));
        add_url(url, [](Word part) { return !is_random(part); }, add(out, text.until(size)));
        return size + url.size;
    }
    const Word item = first_url(text.from(1), "?&"), name = item.until(item.find_any("="));
    if (text.data[0] == ':' || name.size == item.size || !is_secret_name(name)) return 0;
    add(out, text.until(name.size + 2)).add(kMask);
    return 1 + item.size;
}

bool is_path(Word word) {
    if (word.find_any("/") == word.size) return false;
    const bool is_rooted = word.find_any("/.~") == 0;
    return is_rooted || word.all_parts("/", is_identifier);
}

void add_value(Word value, Text& out) {
    const Word scheme = value.until(value.find("://"));
    if (scheme.size < value.size && scheme.all_parts(":", is_identifier)) {
        // On the web a path may be the whole secret, as a webhook's is.
        const auto on_web = [](Word part) { return is_harmless(part) || is_file_name(part); };
        add(out, scheme).add("://");
        add_url(value.from(scheme.size + 3), scheme.starts_with("http") ? +on_web : is_identifier,
                out);
    } else if (is_path(value)) {
        add_path(value, [](Word part) { return part.is("~") || is_identifier(part); }, out);
    } else {
        add_if(is_harmless(value) || is_file_name(value), value, out);
    }
}

// A short flag may have its value attached, as in -pPASSWORD.
void add_flag(Word flag, Text& out) {
    const bool is_long = flag.starts_with("--") || flag.from(1).find_any("-_") < flag.size - 1;
    const auto is_plain = [flag] {
        return is_harmless(flag.from(flag.data[1] == 'p' ? 0 : 2)) || flag.size <= 4;
    };
    if (flag.size <= 2 || (is_long ? is_identifier(flag) : is_plain())) {
        add(out, flag);
    } else {
        add(out, flag.until(2)).add(kMask);
    }
}

bool is_operator(Word word) {
    return word.is("&&") || word.is("||") || word.is("|") || word.is(";") || word.is("&");
}

}  // namespace

void CommandMasker::add_masked(const char* argument, Text& out) {
    const Word whole{argument, strlen(argument)};
    const Word first = whole.until(whole.find_any(kSpaces));
    const bool has_spaces = first.size < whole.size;
    const bool is_header = has_spaces && next_ != Next::secret && first.size > 1 &&
                           argument[first.size - 1] == ':' &&
                           is_identifier(first.until(first.size - 1));
    if (is_header) {
        const bool is_bearer = whole.from(first.size).starts_with(" Bearer ");
        add(out, first).add(is_bearer ? " Bearer " : " ").add(kMask);
        next_ = Next::anything;
    } else if (has_spaces && (next_ == Next::script || next_ == Next::program)) {
        // A process that changes its title makes its whole command line one argument.
        add_script(argument, out);
    } else {
        add_word(whole.data, whole.size, out);
    }
}

// Splits as a shell does. What is in quotes belongs to its word.
void CommandMasker::add_script(const char* script, Text& out) {
    next_ = Next::program;
    while (*script) {
        const size_t spaces = strspn(script, kSpaces);
        out.add(script, spaces);
        script += spaces;
        size_t size = 0;
        for (char quote = 0; script[size] && (quote || !strchr(kSpaces, script[size])); ++size) {
            if (strchr(kQuotes, script[size]) && (!quote || quote == script[size])) {
                quote = quote ? '\0' : script[size];
            }
        }
        const bool ends_command = size > 1 && script[size - 1] == ';';
        if (size) add_word(script, size - ends_command, out);
        if (ends_command) add_word(";", 1, out);
        script += size;
    }
    next_ = Next::anything;
}

void CommandMasker::add_word(const char* data, size_t size, Text& out) {
    const Word word{data, size};
    const Next expected = next_;
    const Word name = word.until(word.find_any("="));
    const bool is_flag = size && data[0] == '-' && !(size > 1 && data[1] >= '0' && data[1] <= '9');
    next_ = Next::anything;
    if (is_operator(word)) {
        add(out, word);
        next_ = Next::program;
    } else if (expected == Next::secret && !word.starts_with("--")) {
        out.add(kMask);
    } else if (name.size && name.size + 1 < size && data[name.size + 1] != '=' &&
               is_identifier(name)) {
        const Word value = word.from(name.size + 1);
        is_flag ? add_flag(name, out) : void(add(out, name));
        is_secret_name(name) ? void(out.add('=').add(kMask)) : add_value(value, out.add('='));
        if (expected == Next::program) next_ = Next::program;  // after NAME=VALUE
    } else if (is_flag) {
        add_flag(word, out);
        if (word.is("-p") || is_secret_name(word)) next_ = Next::secret;
        if (word.is("-m") || word.is("--module")) next_ = Next::module;
        if (word.is("-c") || word.is("-lc") || word.is("-ec") || word.is("--wrap"))
            next_ = Next::script;
    } else if ((expected == Next::program || expected == Next::module) && is_identifier(word)) {
        add(out, word);
    } else {
        add_value(word, out);
        if (is_identifier(word) && is_secret_name(word) && !is_file_name(word))
            next_ = Next::secret;
    }
}

void add_masked_variable(const char* entry, Text& out) {
    const Word name{entry, strcspn(entry, "=")};
    if (is_secret_name(name)) return void(add(out, name).add('=').add(kMask));
    Text masked(1 << 16);
    mask_urls(masked.add(entry));
    out.add(masked.data(), masked.size());
}

void mask_urls(Text& text) {
    const Word whole{text.data(), text.size()};
    if (whole.find("://") == whole.size && whole.find(":\\/") == whole.size &&
        !memchr(whole.data, '=', whole.size)) {
        return;
    }
    Text masked(2 * text.size() + 16);
    for (Word rest = whole; rest.size;) {
        const size_t plain = rest.find_any(":?&");
        add(masked, rest.until(plain));
        rest = rest.from(plain);
        if (!rest.size) break;
        const size_t taken = rest.data[0] ? add_if_secret(rest, masked) : 0;
        if (!taken) masked.add(rest.data[0]);
        rest = rest.from(taken ? taken : 1);
    }
    text.clear();
    text.add(masked.data(), masked.size());
}

}  // namespace ranktape

// For the supervisor, which stores the job's command too. Takes and gives NUL-terminated
// arguments, one after another, and returns the number of bytes given.
RANKTAPE_EXPORT size_t ranktape_mask_command(const char* arguments, size_t size, char* masked,
                                             size_t capacity) {
    ranktape::Text out(capacity);
    ranktape::CommandMasker masker;
    for (size_t at = 0; at < size; at += strlen(arguments + at) + 1) {
        masker.add_masked(arguments + at, out);
        out.next_field();
    }
    memcpy(masked, out.data(), out.size());
    return out.size();
}
