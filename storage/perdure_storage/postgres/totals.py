"""The triggers that keep `totals`, so that no commit ever waits for another's row.

An agent and a status may have several rows, which a reader adds up. A change goes to one that no
other transaction holds, or else makes one. So there are only as many as ever wrote at the same moment.
"""

_ADD = """
CREATE FUNCTION add_to_totals(of_agent TEXT, of_status TEXT, more_runs BIGINT, more_usd FLOAT8) RETURNS void
LANGUAGE plpgsql AS $$ DECLARE free BIGINT; BEGIN
    SELECT key INTO free FROM totals WHERE agent = of_agent COLLATE "C" AND status = of_status COLLATE "C"
    LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE totals SET runs = runs + more_runs, cost_usd = cost_usd + more_usd WHERE key = free;
    ELSE
        INSERT INTO totals (agent, status, runs, cost_usd) VALUES (of_agent, of_status, more_runs, more_usd);
    END IF;
END $$"""

# Once for each statement: a copy adds all its runs in one, and rewriting a row that often is quadratic.
_COUNT = """
CREATE FUNCTION count_runs() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE sign INT := CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END; BEGIN
    PERFORM add_to_totals(agent, status, sign * count(*), sign * sum(cost_usd * (parent IS NULL)::int))
    FROM these GROUP BY agent, status;
    RETURN NULL;
END $$"""

_RECOUNT = """
CREATE FUNCTION recount_run() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
    PERFORM add_to_totals(OLD.agent, OLD.status, -1, -OLD.cost_usd * (OLD.parent IS NULL)::int);
    PERFORM add_to_totals(NEW.agent, NEW.status, 1, NEW.cost_usd * (NEW.parent IS NULL)::int);
    RETURN NULL;
END $$"""

TRIGGERS = [
    *(_ADD, _COUNT, _RECOUNT),
    "CREATE TRIGGER run_added AFTER INSERT ON runs REFERENCING NEW TABLE AS these"
    " FOR EACH STATEMENT EXECUTE FUNCTION count_runs()",
    "CREATE TRIGGER run_removed AFTER DELETE ON runs REFERENCING OLD TABLE AS these"
    " FOR EACH STATEMENT EXECUTE FUNCTION count_runs()",
    "CREATE TRIGGER run_changed AFTER UPDATE OF status, cost_usd, parent ON runs FOR EACH ROW"
    " WHEN (OLD.status <> NEW.status OR (NEW.parent IS NULL AND"
    " (OLD.cost_usd <> NEW.cost_usd OR OLD.parent IS NOT NULL))) EXECUTE FUNCTION recount_run()",
]
