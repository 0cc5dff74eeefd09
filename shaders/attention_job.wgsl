// A workgroup *owns* ROWS tokens of one head, and walks through the *other* side's tokens: queries walk through keys,
// or keys through queries. It alone sums its tokens' results, so the order never varies.
struct Job {
    head: Head,
    // Which ROWS tokens. It changes most slowly, so that a causal kernel can start its longest walks first.
    tile: u32,
    // Which of the workgroups that share the result's columns.
    sharer: u32,
}

fn job_of(group: u32, heads: u32) -> Job {
    let line = group / {{sharers}} % ({{batch}} * heads);
    let tile = group / ({{sharers}} * {{batch}} * heads);
    return Job(Head(line / heads, line % heads), tile, group % {{sharers}});
}

fn first_query_of(job: Job) -> u32 { return ((query_count() - 1u) / ROWS - job.tile) * ROWS; }

// Where the keys end that ROWS queries may see.
fn end_of_keys(first_query: u32) -> u32 {
    return min(key_count(), min(first_query + ROWS, query_count()) + causal_offset());
}

// The first query that may see a key.
fn start_of_queries(key: u32) -> u32 { return key - min(key, causal_offset()); }
