# The reduce side of a shuffle: a tournament of cursors, one for each run.
#
# Each match keeps its loser. So when the winner moves on, it replays only the matches on its own
# way up, and these are known beforehand: no load waits for a comparison.

cdef struct Cursor:
    Record record
    Span rest

cdef struct Player:
    uint64_t prefix  # of its cursor's key
    size_t run

# Above the prefix of any key, and whole, so that no key is looked at to break a tie
cdef uint64_t EXHAUSTED = ~(<uint64_t>0xFF)


cdef inline bint goes_before(Player left, Player right, Cursor* cursors) noexcept:
    cdef int order = 0
    if left.prefix != right.prefix:
        return left.prefix < right.prefix
    if not prefix_is_whole(left.prefix):
        order = compare(cursors[left.run].record.key, cursors[right.run].record.key)
    return order < 0 if order else left.run < right.run


cdef inline Player play(Player player, Player* loser, Cursor* cursors) noexcept:
    """Return the winner. The swap has no branch, since who wins cannot be predicted."""
    cdef uint64_t if_beaten = -(<uint64_t>goes_before(loser[0], player, cursors))
    cdef uint64_t prefixes = (player.prefix ^ loser.prefix) & if_beaten
    cdef size_t runs = (player.run ^ loser.run) & if_beaten
    loser[0] = Player(loser.prefix ^ prefixes, loser.run ^ runs)
    return Player(player.prefix ^ prefixes, player.run ^ runs)


@cython.final
cdef class Merger:
    cdef list runs, blocks
    cdef bytes low, high
    cdef Span upper
    cdef uint64_t upper_prefix
    cdef bint ordered_values
    cdef Group group
    cdef Buffer tally_name  # the latest tally's sort key, then its spelling
    cdef Buffer cursors, losers  # match n is between the winners of 2n and 2n + 1
    cdef size_t count, winner
    cdef Record* least  # NULL once there is none
    cdef object grouping, open_scratch
    cdef bint has_started
    cdef public bint is_stopping
    cdef readonly uint64_t keys, values, latest_values, hottest_values
    cdef readonly object hottest_key
    cdef public object on_hottest
    cdef uint64_t read_before_latest

    def __init__(self, list runs, bytes low, bytes high, grouping, scratch):
        drop_kept_arena()  # a merge may need the memory
        self.runs = runs
        self.count = len(runs)
        self.blocks = [None] * len(runs)
        self.low = low
        self.high = high
        self.upper = span_of(high)
        self.upper_prefix = prefix_of(self.upper)
        self.ordered_values = grouping.value_order is not None
        self.group = Group(grouping, scratch)
        self.grouping = grouping
        self.open_scratch = scratch

    def __dealloc__(self):
        free(self.cursors.data)
        free(self.losers.data)
        free(self.tally_name.data)

    @property
    def has_more(self):
        return self.least != NULL

    @property
    def latest_read(self):
        return values_read - self.read_before_latest

    cpdef bint is_between_routes(self) except -1:
        cdef Span latest = span(self.group.name.data, self.group.key_size)
        return not equal(routing_key_of(latest), routing_key_of(self.least.key))

    def survey(self, size_t most):
        cdef uint64_t values = 0, routes = 0, stride = 1
        cdef list samples = []
        self.start()
        while self.least:
            if not routes or self.is_between_routes():
                self.group.begin(self.least.key, span(NULL, 0))
                if routes % stride == 0 and <size_t>len(samples) == most:
                    samples = samples[::2]
                    stride *= 2
                if routes % stride == 0:
                    samples.append(as_bytes(routing_key_of(self.least.key)))
                routes += 1
            values += self.least.weight
            self.drop_least()
        return values, samples

    cdef int start(self) except -1:
        if self.has_started:
            return 0
        self.has_started = True
        reserve(&self.cursors, self.count * sizeof(Cursor))
        reserve(&self.losers, self.count * sizeof(Player))
        self.crown(self.winner_of(1) if self.count else Player(EXHAUSTED, 0))
        return 0

    cdef Player winner_of(self, size_t match) except *:
        """Play a match for the first time. Numbers from `count` up stand for the runs."""
        cdef Player* loser = <Player*>self.losers.data + match
        if match >= self.count:
            return self.first_of(match - self.count)
        loser[0] = self.winner_of(2 * match)
        return play(self.winner_of(2 * match + 1), loser, <Cursor*>self.cursors.data)

    cdef Player first_of(self, size_t run) except *:
        cdef Cursor* cursor = <Cursor*>self.cursors.data + run
        cdef Player player = Player(0, run)
        cursor.rest.size = 0
        while True:
            self.advance(&player)
            if player.prefix == EXHAUSTED or compare(cursor.record.key, span_of(self.low)) >= 0:
                return player

    cdef inline int advance(self, Player* player) except -1:
        """Move to the run's next record, if it has one below `high`."""
        cdef Cursor* cursor = <Cursor*>self.cursors.data + player.run
        player.prefix = EXHAUSTED
        if cursor.rest.size == 0:
            block = self.blocks[player.run] = next(self.runs[player.run], None)
            if block is None:
                return 0
            cursor.rest = span_of(block)
        take_record(&cursor.rest, &cursor.record)
        prefetch(cursor.rest.data)
        prefetch(cursor.rest.data + 64)
        cdef uint64_t prefix = prefix_of(cursor.record.key)
        if prefix < self.upper_prefix or compare(cursor.record.key, self.upper) < 0:
            player.prefix = prefix
        return 0

    cdef inline void crown(self, Player winner) noexcept:
        cdef Cursor* cursor = <Cursor*>self.cursors.data + winner.run
        self.winner = winner.run
        self.least = NULL if winner.prefix == EXHAUSTED else &cursor.record

    cdef inline int drop_least(self) except -1:
        cdef Player* losers = <Player*>self.losers.data
        cdef Cursor* cursors = <Cursor*>self.cursors.data
        cdef Player player = Player(0, self.winner)
        cdef size_t match = (self.count + self.winner) // 2
        self.advance(&player)
        while match:
            player = play(player, &losers[match], cursors)
            match //= 2
        self.crown(player)
        return 0

    cdef inline bint joins_group(self, Span key) noexcept:
        cdef size_t size = self.group.key_size
        if self.ordered_values and key.size > size and key.data[size] != KEY_MORE:
            key.size = size
        return equal(key, span(self.group.name.data, size))

    cdef inline int gather(self) except -1:
        self.group.begin(self.least.key, self.least.spelling)
        while True:
            self.group.extend(self.least.values, self.least.weight)
            self.drop_least()
            if not (self.least and self.joins_group(self.least.key)):
                return 0

    cdef inline bint is_at_tally(self) noexcept:
        return self.group.fold >= DISTINCT and self.least != NULL and self.least.weight == 0

    cdef int64_t take_tally(self, Record* tally) except -1:
        """Take all the tallies of one value. Give the first's key and spelling, and their total."""
        cdef int64_t times, total = 0
        self.tally_name.size = 0
        put(&self.tally_name, self.least.key)
        put(&self.tally_name, self.least.spelling)
        tally.key = span(self.tally_name.data, self.least.key.size)
        tally.spelling = span(self.tally_name.data + tally.key.size, self.least.spelling.size)
        while self.least and equal(self.least.key, tally.key):
            take_byte(&self.least.values)
            take_int(&self.least.values, &times)
            total += times
            self.drop_least()
        return total

    cdef int gather_tallies(self) except -1:
        cdef Record tally
        cdef Span group_key
        cdef int64_t times
        while self.is_at_tally():
            times = self.take_tally(&tally)
            take(&tally.key, self.group.key_size, &group_key)
            self.group.add_tally(tally.key, tally.spelling, times)
        return 0

    cdef int copy_tally(self, BlockWriter writer) except -1:
        cdef Record tally
        cdef Buffer* times = &self.group.data  # which has been written, and is free
        times.size = tally.weight = 0
        put_int_value(times, self.take_tally(&tally))
        tally.values = contents(times)
        return writer.put_record(&tally)

    def copy_to(self, BlockWriter writer not None):
        cdef Record record
        self.start()
        while self.least:
            if self.group.fold == NO_FOLD:
                writer.put_record(self.least)
                self.drop_least()
            elif self.is_at_tally():
                self.copy_tally(writer)
            else:
                self.gather()
                self.group.shrink()
                record = self.group.record()
                writer.put_record(&record)

    def reduce(self, function, Sink sink not None):
        cdef TextWriter tsv = None
        cdef bint is_at_key = False
        if function is None and isinstance(sink, TextWriter) and (<TextWriter>sink).tsv:
            tsv = None if self.group.routed else <TextWriter>sink
        self.start()
        try:  # around the loop, since entering it costs as much as merging a record
            while self.least:
                self.gather()
                if self.is_at_tally():
                    self.gather_tallies()
                is_at_key = True
                if tsv is None or not self.write_without_decoding(tsv):
                    key = self.group.key()
                    self.count_group(key, self.group.size)
                    self.reduce_group(function, key, sink)
                is_at_key = False
                if self.is_stopping:
                    break
        except BaseException as error:
            if is_at_key:
                note_key(error, self.group.key())
            raise

    cdef inline int write_without_decoding(self, TextWriter tsv) except -1:
        """Write an aggregator's row from the encoded key, which no Python code needs to see."""
        cdef Record record = self.group.record()
        cdef size_t start = tsv.begin_row()
        if self.group.size > self.hottest_values or not tsv.put_key_cells(&record.key, 0):
            tsv.text.size = start
            return 0
        value = self.group.result()
        if tsv.end_row(start, value):
            tsv.note_shape(self.group.key(), value)
        tsv.added += 1
        self.keys += 1
        self.values += self.group.size
        return 1

    cdef inline int reduce_group(self, function, key, Sink sink) except -1:
        if function is None:
            return sink.push(key, self.group.result())
        if self.group.fold == NO_FOLD:
            values = self.group.values()
        else:
            values = Values(encode_value(self.group.result()), 1)
        return emit(key, call(function, key, values), sink)

    def join(self, function, list runs_per_side, Sink sink not None):
        cdef list groups = [Group(self.grouping, self.open_scratch) for _ in runs_per_side]
        cdef list group_of = [g for g, runs in zip(groups, runs_per_side) for _ in range(runs)]
        cdef list first_keys = [[] for _ in groups]
        cdef uint64_t values, matches = 0
        cdef Py_ssize_t side, present, sides = len(groups)
        cdef Group group
        self.start()
        while self.least:
            self.gather_sides(groups, group_of)
            key = self.group.key()
            arguments = PyTuple_New(1 + sides)
            set_item(arguments, 0, key)
            values = present = 0
            for side in range(sides):
                group = <Group>groups[side]
                set_item(arguments, 1 + side, group.values())
                values += group.size
                present += group.size > 0
                if group.size and not first_keys[side]:
                    first_keys[side].append(key)
            matches += present > 1
            self.count_group(key, values)
            try:
                emit(key, function(*arguments), sink)
            except BaseException as error:
                note_key(error, key)
                raise
            if self.is_stopping:
                break
        return matches, first_keys

    cdef int gather_sides(self, list groups, list group_of) except -1:
        self.group.begin(self.least.key, self.least.spelling)
        for group in groups:
            (<Group>group).begin(span(NULL, 0), span(NULL, 0))
        while True:
            (<Group>group_of[self.winner]).extend(self.least.values, self.least.weight)
            self.drop_least()
            if not (self.least and self.joins_group(self.least.key)):
                return 0

    cdef inline int count_group(self, key, uint64_t values) except -1:
        self.keys += 1
        self.values += values
        self.latest_values = values
        self.read_before_latest = values_read
        if values > self.hottest_values:
            self.hottest_key = key
            self.hottest_values = values
            if self.on_hottest is not None:
                self.on_hottest()
        return 0


cdef inline int emit(key, result, Sink sink) except -1:
    if Py_TYPE(result) == GENERATOR_TYPE:
        return sink.push_pairs(result)
    return 0 if result is None else sink.push(key, result)
