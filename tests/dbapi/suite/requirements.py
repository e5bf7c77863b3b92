"""What SQLAlchemy's suite may ask of our dialects. Whatever is not named here keeps the suite's own default."""

from sqlalchemy.testing import exclusions
from sqlalchemy.testing.requirements import SuiteRequirements

ALL = ("postgresql", "sqlite", "mariadb", "mysql")
MYSQL = ("mariadb", "mysql")

# What the suite tries only on request, by the databases that have it.
SUPPORTED = {
    ALL: """
        autocommit create_table_as datetime_historic date_historic datetime_literals
        datetime_microseconds time_microseconds json_type table_ddl_if_exists tuple_in views
        window_functions window_range supports_bitwise_or supports_bitwise_and supports_bitwise_shift
        precision_numerics_enotation_small percent_schema_names skip_autocommit_rollback update_from
    """,
    ("postgresql", "sqlite"): """
        index_ddl_if_exists check_constraint_reflection inline_check_constraint_reflection reflects_pk_names
        foreign_key_constraint_name_reflection foreign_key_constraint_option_reflection_ondelete
        foreign_key_constraint_option_reflection_onupdate server_defaults expression_server_defaults
        ctes except_ intersect reflect_table_options supports_bitwise_not ctes_with_values indexes_with_expressions
    """,
    ("postgresql", "mariadb", "mysql"): """
        precision_numerics_many_significant_digits precision_numerics_retains_significant_digits
        regexp_match regexp_replace unicode_ddl delete_from unique_constraints_reflect_as_index
        supports_bitwise_xor create_or_replace_view
    """,
    MYSQL: "foreign_keys_reflect_as_index unique_index_reflect_as_unique_constraints",
    ("postgresql",): """
        array_type comment_reflection comment_reflection_full_unicode constraint_comment_reflection
        cross_schema_fk_reflection ctes_with_update_delete datetime_interval datetime_timezone time_timezone
        fetch_first fetch_ties fetch_no_order_by fetch_expression fetch_offset_with_options
        float_or_double_precision_behaves_generically identity_columns identity_columns_standard infinity_floats
        schema_create_delete supports_distinct_on uuid_data_type window_range_numeric window_range_non_numeric
        table_value_constructor reflect_indexes_with_expressions index_reflects_included_columns
    """,
}

# What cannot work, by the databases and the reason.
UNSUPPORTED = {
    (ALL, "a site refuses temporary tables"): "temp_table_reflection",
    (("sqlite", *MYSQL), "a resource is one file or one database"): "schemas",
    (("sqlite", *MYSQL), "no names are made up, or none are told"): "implicitly_named_constraints",
    (("sqlite",), "SQLite has no such syntax"): """
        parens_in_union_contained_select_w_limit_offset parens_in_union_contained_select_wo_limit_offset
    """,
    (MYSQL, "the database has no such syntax"): "sql_expression_limit_offset unbounded_varchar",
    (MYSQL, "a parameter that meets no column is text"): """
        date_implicit_bound time_implicit_bound datetime_implicit_bound
    """,
    (MYSQL, "a site refuses to cut a value"): "date_coerces_from_datetime precision_generic_float_type",
    (MYSQL, "databaseSchema does not tell it"): "view_reflection named_constraints unique_constraint_reflection",
}

# The same for tests that ask for no fitting requirement, as patterns of their ids.
UNSUPPORTED_TESTS = {
    (("sqlite", *MYSQL), "it assumes a second schema"): r"test_metadata.*-True\]|test_check_constraint_\w+\[True",
    (("sqlite",), "it expects a float to be rounded"): "test_truediv_divisor.*38_digit",
    (MYSQL, "databaseSchema does not tell it"): "test_get_view_definition",
    (MYSQL, "it drops a view after uncommitted writes"): "test_view_dependencies_with_metadata",
    (MYSQL, "a warning fails a query"): "test_index_cross_casts",
}


class Requirements(SuiteRequirements):
    pass


for databases, names in SUPPORTED.items():
    for name in names.split():
        setattr(Requirements, name, property(lambda _, on=databases: exclusions.only_on(list(on))))
for (databases, reason), names in UNSUPPORTED.items():
    for name in names.split():
        setattr(Requirements, name, property(lambda _, on=databases, why=reason: exclusions.skip_if(list(on), why)))
